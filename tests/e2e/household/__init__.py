"""Several models on one server, embeddings, scoring, and Ollama's API."""
