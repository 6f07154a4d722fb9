#!/bin/sh
# Builds Jobs.java into the jar that it is given, against the Spark of SPARK_HOME or else of pip.
set -eu
javac -nowarn -proc:none -cp "${SPARK_HOME:-$(find_spark_home.py)}/jars/*" -d "$TMPDIR/classes" Jobs.java
jar --create --file "$1" -C "$TMPDIR/classes" .
