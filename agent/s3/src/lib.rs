//! Reads and writes the objects that tasks name with s3://.
