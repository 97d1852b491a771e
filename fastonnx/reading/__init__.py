"""Opens models, from wherever their bytes are."""

EXPORTS = {
    "DataTypeTotals": "summary",
    "Event": "streaming",
    "ExternalFile": "summary",
    "ScanResult": "batch",
    "StreamDecoder": "streaming",
    "Summary": "summary",
    "TensorEntry": "summary",
    "scan": "scanning",
    "scan_many": "batch",
    "stream": "streaming",
}
