"""Start-up logic that the Compose stack and the local cluster share."""
