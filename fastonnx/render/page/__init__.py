"""The page that `fastonnx report` writes. `script/` and `style/` are joined into it."""
