#!/bin/sh
# Runs every check and benchmark of the bundle. See README.md, or --help.
bundle=$(dirname "$0")
exec "$bundle/bin/gpu" --bundle "$bundle" "$@"
