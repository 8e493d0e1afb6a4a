"""The routes, with one router for each subject. FastAPI derives the OpenAPI schema from their signatures.

Routes return `OrjsonResponse` directly, so `response_model` documents a response without validating it.
"""
