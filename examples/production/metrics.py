"""Serves the budget's metrics for Prometheus to scrape. langgraph.json adds this route to the server."""

from opentelemetry import metrics
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from prometheus_client import generate_latest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

metrics.set_meter_provider(MeterProvider([PrometheusMetricReader()]))


# The page names every tenant and its bill. In production, let only your scraper reach it.
def scrape(_request):
    return PlainTextResponse(generate_latest())


app = Starlette(routes=[Route("/budget/metrics", scrape)])
