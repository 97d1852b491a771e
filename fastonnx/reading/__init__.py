"""Opens models, from wherever their bytes are."""

EXPORTS = {
    "DataTypeTotals": "summary",
    "ExternalFile": "summary",
    "ScanResult": "batch",
    "Summary": "summary",
    "TensorEntry": "summary",
    "scan": "scanning",
    "scan_many": "batch",
}
