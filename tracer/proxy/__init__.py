"""A loopback proxy between a program in any language and its model's API. It needs `uvicorn` and `httpx2`."""
