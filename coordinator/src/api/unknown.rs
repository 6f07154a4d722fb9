//! Refuses unknown routes, methods and query parameters.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{MatchedPath, Query, Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use highwater_common::text::did_you_mean;
use utoipa::openapi::RefOr;
use utoipa::openapi::path::ParameterIn;

use super::ApiError;
use super::app::Routes;
use super::error_page::ErrorPage;

/// The names of the allowed query parameters, by method and route.
type Parameters = HashMap<(Method, String), Vec<String>>;

/// Makes each route refuse any parameter that its OpenAPI description does not list, so that none is silently
/// ignored.
pub fn refusing_other_parameters(routes: Routes) -> Routes {
    let mut known = Parameters::new();
    for (path, item) in &routes.get_openapi().paths.paths {
        let operations = [
            (Method::GET, &item.get),
            (Method::HEAD, &item.get),
            (Method::POST, &item.post),
            (Method::PUT, &item.put),
            (Method::PATCH, &item.patch),
            (Method::DELETE, &item.delete),
        ];
        for (method, operation) in operations {
            let Some(operation) = operation else { continue };
            let in_query = operation.parameters.iter().flatten().filter_map(|parameter| match parameter {
                RefOr::T(it) if it.parameter_in == ParameterIn::Query => Some(it.name.clone()),
                _ => None,
            });
            known.insert((method, path.clone()), in_query.collect());
        }
    }
    routes.route_layer(middleware::from_fn_with_state(Arc::new(known), check_query))
}

async fn check_query(
    State(known): State<Arc<Parameters>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let route = request.extensions().get::<MatchedPath>().filter(|_| request.uri().query().is_some());
    if let Some(names) = route.and_then(|route| known.get(&(request.method().clone(), route.as_str().into())))
    {
        require_only(names, request.uri())?;
    }
    Ok(next.run(request).await)
}

/// Refuses the first parameter of the query that is not among `names`.
pub fn require_only(names: &[String], uri: &Uri) -> Result<(), ApiError> {
    let Query(given) = Query::<Vec<(String, String)>>::try_from_uri(uri).map_err(ApiError::bad_request)?;
    let Some((name, _)) = given.iter().find(|(name, _)| !names.contains(name)) else { return Ok(()) };
    let mut hint = did_you_mean(name, names.iter().map(String::as_str));
    if hint.is_empty() {
        hint = format!(". It takes {}", if names.is_empty() { "none".into() } else { names.join(", ") });
    }
    Err(ApiError::bad_request(format!("{name}: this route has no such parameter{hint}")))
}

/// Answers 404: as a web page under `/ui/`, and as JSON elsewhere.
pub async fn route(uri: Uri) -> Response {
    match uri.path() {
        path if path.starts_with("/ui/") => {
            ErrorPage::from(ApiError::not_found(format!("There is no page {path}."))).into_response()
        }
        path => ApiError::not_found(format!("there is no route {path}. /api/v1/openapi.json lists them"))
            .into_response(),
    }
}

pub async fn method(method: Method, uri: Uri) -> ApiError {
    let detail = format!("{} does not take {method}. The header `Allow` lists its methods", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, detail)
}
