"""`python -m backspan.server.describe` prints the OpenAPI document, from which the frontend's types are made."""

import json

from backspan.server.app import create_api

if __name__ == "__main__":
    print(json.dumps(create_api().openapi()))
