//! Errors as HTML, for the routes that a browser uses.

use axum::response::{Html, IntoResponse, Response};
use highwater_pages as pages;

use super::problem::ApiError;

pub struct ErrorPage(pub ApiError);

impl<E: Into<ApiError>> From<E> for ErrorPage {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let Self(error) = self;
        (
            error.status,
            Html(pages::error_page(error.status.canonical_reason().unwrap_or_default(), &error.to_string())),
        )
            .into_response()
    }
}

pub type PageResult = Result<Html<String>, ErrorPage>;
