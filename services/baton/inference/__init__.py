"""The only way to a model: back ends, admission, retries and token counts."""
