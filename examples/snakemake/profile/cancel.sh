#!/bin/sh
exec hearth kill "$@"
