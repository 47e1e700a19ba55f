"""S3 and compatible servers. Endpoint and credentials come from the usual AWS variables."""

from aurora.adapters.s3.store import S3Store

__all__ = ["S3Store"]
