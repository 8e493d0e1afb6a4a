"""The JSON of requests and responses, from which FastAPI derives the OpenAPI schema.

Request bodies are pydantic models, and are validated. Responses are `TypedDict`s: mypy checks the code that builds
them, so they need no validation at run time. Field names are the JSON keys that clients use, and must not change.
"""
