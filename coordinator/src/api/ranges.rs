//! Answers requests for a file, or for one range of its bytes.

use std::ops::Range;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::ApiError;

/// Returns the range that a request asks for. It is empty if the file has none of those bytes.
pub fn asked_for(headers: &HeaderMap, size: u64) -> Option<Range<u64>> {
    parse(headers.get(header::RANGE)?.to_str().ok()?, size)
}

/// Returns `None` for a header that is to be ignored.
fn parse(header: &str, size: u64) -> Option<Range<u64>> {
    match header.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", count) => Some(size.saturating_sub(count.parse().ok()?)..size),
        (first, "") => Some(first.parse().ok()?..size),
        (first, last) => {
            let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last).then(|| first..last.saturating_add(1).min(size))
        }
    }
}

pub fn unsatisfiable(file: &str, size: u64) -> Response {
    let refusal = ApiError::new(StatusCode::RANGE_NOT_SATISFIABLE, format!("{file} has only {size} bytes"));
    ([(header::CONTENT_RANGE, format!("bytes */{size}"))], refusal).into_response()
}

/// `body` holds the range, or else the whole file. The range must not be empty.
pub fn respond(range: Option<Range<u64>>, size: u64, body: Body) -> Response {
    let length = range.as_ref().map_or(size, |range| range.end - range.start);
    let headers = [
        (header::CONTENT_LENGTH, length.to_string()),
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (header::ACCEPT_RANGES, "bytes".into()),
    ];
    match range {
        Some(Range { start, end }) => {
            let part = [(header::CONTENT_RANGE, format!("bytes {start}-{}/{size}", end - 1))];
            (StatusCode::PARTIAL_CONTENT, part, headers, body).into_response()
        }
        None => (headers, body).into_response(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_cut_to_the_file_and_an_odd_one_is_ignored() {
        for (header, range) in [("2-", 2..10), ("2-4", 2..5), ("2-99", 2..10), ("-3", 7..10), ("-99", 0..10)]
        {
            assert_eq!(parse(&format!("bytes={header}"), 10), Some(range));
        }
        for beyond in ["bytes=10-", "bytes=11-12", "bytes=-0"] {
            assert!(parse(beyond, 10).unwrap().is_empty());
        }
        for odd in ["bytes=4-2", "bytes=0-1,3-4", "bytes=-", "lines=1-2"] {
            assert_eq!(parse(odd, 10), None);
        }
    }
}
