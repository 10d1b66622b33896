FROM python:3.12-slim
RUN pip install --no-cache-dir torch numpy
WORKDIR /app
COPY train.py .
