"""Administering the local cluster's MLflow server."""

import secrets

import requests


def mlflow_request(cluster, method, path, version="2.0", **options):
    variables = cluster.environment()
    account = (variables["MLFLOW_TRACKING_USERNAME"], variables["MLFLOW_TRACKING_PASSWORD"])
    url = f"{variables['MLFLOW_TRACKING_URI']}/api/{version}/{path}"
    return requests.request(method, url, **{"auth": account, "timeout": 60} | options)


def create_user(cluster, name, experiment_permission, model_permission):
    """Create a user, an experiment and a registered model called `name`; return the environment.

    The administrator creates both resources, because their creator gets MANAGE permission.
    """

    def post(path, version="2.0", **body):
        response = mlflow_request(cluster, "POST", f"mlflow/{path}", version, json=body)
        assert response.ok, response.text
        return response.json()

    password = secrets.token_hex(16)
    post("users/create", username=name, password=password)
    experiment_id = post("experiments/create", name=name)["experiment_id"]
    post("registered-models/create", name=name)
    for resource_type, resource_id, permission in [
        ("experiment", experiment_id, experiment_permission),
        ("registered_model", name, model_permission),
    ]:
        resource = {"resource_type": resource_type, "resource_id": resource_id}
        post("users/permissions/grant", "3.0", username=name, permission=permission, **resource)
    return {
        "MLFLOW_TRACKING_USERNAME": name,
        "MLFLOW_TRACKING_PASSWORD": password,
        "MLFLOW_EXPERIMENT_NAME": name,
    }
