"""Amazon Bedrock through boto3 or aioboto3. Each request for a model's reply is one model call.

    converse, converse_stream, invoke_model, invoke_model_with_response_stream
      -> the app's event handlers, which may change the model or the body
        -> BaseClient._make_request, AioBaseClient._make_request     decided here, once, outside the retries

botocore's own events are no seam, since a client copies its handlers when it is built. Any other request to
AWS costs one look-up in a dict.
"""

from mawl.adapters import Adapter, Hook, Probe

# Releases before these have no Bedrock, and very many apps that call no model import them.
ADAPTER = Adapter(
    (
        Hook("botocore.client", f"{__name__}.client:install", "botocore", "1.31.57", "1.46", began_then=True),
        Hook(
            "aiobotocore.client",
            f"{__name__}.client:install_async",
            "aiobotocore",
            "2.7",
            "3.12",
            began_then=True,
        ),
    ),
    Probe(f"{__name__}.probe:attempt", {"AWS_EC2_METADATA_DISABLED": "true"}),
)
