# From the root of the checkout: docker build -f deploy/kubernetes/Dockerfile -t dmca .
FROM python:3.14-slim

COPY pyproject.toml README.md LICENSE /src/
COPY dmca /src/dmca
RUN pip install --no-cache-dir "/src[s3]" \
    && useradd --create-home --uid 1000 dmca

# numba keeps its compiled kernels in the home directory.
USER 1000
WORKDIR /home/dmca
CMD ["dmca", "--help"]
