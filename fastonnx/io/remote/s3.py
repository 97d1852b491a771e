"""Sends the requests for an S3 object through s3fs, whose own files hide the replies."""

from fastonnx.io.remote.replies import HttpTransport, Reply


class S3Object(HttpTransport):
    """A file of `s3://`."""

    marks = ("etag",)

    def _open(self) -> None:
        fs, path = self.place.fs, self.place.path
        if not fs.split_path(path)[1]:
            raise IsADirectoryError
        try:
            self._adopt(self._request("HEAD"))
        except FileNotFoundError:
            if fs.isdir(path):
                raise IsADirectoryError from None
            raise
        self._ranged = True

    def _send(self, method: str, wanted: str | None) -> Reply:
        fs = self.place.fs
        bucket, key, version = fs.split_path(self.place.path)
        options = {"Bucket": bucket, "Key": key, "VersionId": version, "Range": wanted}
        options = {name: value for name, value in options.items() if value}
        answer = fs.call_s3(f"{method.lower()}_object", **options, **fs.req_kw)
        meta = answer["ResponseMetadata"]
        body = (answer["Body"].read, answer["Body"].close) if "Body" in answer else (None, None)
        return Reply(fs.loop, meta["HTTPStatusCode"], meta["HTTPHeaders"], *body)
