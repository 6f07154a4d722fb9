#!/usr/bin/env bash
# shellcheck disable=SC2154 # Snakemake defines these arrays.
echo "${snakemake_params[word]}" >"${snakemake_output[0]}"
