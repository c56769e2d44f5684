#!/usr/bin/env bash
# Write a new TLS key and its certificate to one file. Whoever can read that file can run code on the cluster.
set -euo pipefail
file=${1:?usage: make-key.sh FILE}
umask 077
set -o noclobber
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 -subj /CN=dask-internal \
  -keyout - -out - >"$file"
