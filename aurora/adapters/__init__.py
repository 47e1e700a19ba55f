"""Ray, MLflow and S3, each behind one package. Nothing else imports those libraries."""
