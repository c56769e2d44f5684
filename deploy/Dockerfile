# docker build --file deploy/Dockerfile --tag dfda:0.1.0 .
# docker build --file deploy/Dockerfile --tag dfda:0.1.0-gpu --build-arg REQUIREMENTS='cupy-cuda12x[ctk]' .
FROM python:3.12-slim

ARG EXTRAS=s3,gcs
ARG REQUIREMENTS=""
WORKDIR /opt/dfda
COPY pyproject.toml README.md LICENSE ./
COPY dfda dfda
RUN printf '%s\n' ".[${EXTRAS}]" "${REQUIREMENTS}" > requirements.txt \
    && pip install --no-cache-dir --requirement requirements.txt \
    && useradd --create-home --uid 1000 dfda
COPY deploy/run.py deploy/run.py
COPY examples examples

USER 1000
WORKDIR /home/dfda
CMD ["python"]
