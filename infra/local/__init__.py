"""A real cluster on one Linux machine: Ray, S3 and MLflow on loopback, without containers."""

from infra.local.cluster import LocalCluster

__all__ = ["LocalCluster"]
