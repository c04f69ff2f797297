def pytest_configure(config):
    config.addinivalue_line("markers", "bench: needs uv, the `bench` dependency group and Hugging Face")
