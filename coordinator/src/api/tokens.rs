//! The routes under `/api/v1/tokens`, which list, create and revoke tokens.

use std::sync::{Arc, PoisonError, RwLockReadGuard};

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use highwater_common::api::{NewToken, Token, TokenList, TokenRequest};

use super::problem::Refusal;
use super::{ApiError, App, extract};
use crate::auth::{self, Changed, TokenError, Tokens};

impl From<TokenError> for ApiError {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::Invalid(_) => Self::bad_request(error),
            TokenError::Unknown(_) => Self::not_found(error),
            TokenError::Taken(_) | TokenError::LastAdmin(_) => Self::conflict(error),
        }
    }
}

impl App {
    pub(super) fn tokens(&self) -> RwLockReadGuard<'_, Tokens> {
        self.tokens.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Applies the changes from `decide` at once. When they are on disk, returns its answer and the last token that
    /// changed.
    async fn change_tokens<T: Send + 'static>(
        self: Arc<Self>,
        decide: impl FnOnce(&Tokens) -> Result<(T, Changed), TokenError> + Send + 'static,
    ) -> Result<(T, Token), ApiError> {
        self.require_writable()?;
        let app = self.clone();
        // This runs on the event loop, so that changes reach the store in the order in which they were decided.
        let decided = self.core.ask(move |core, _| {
            let mut tokens = app.tokens.write().unwrap_or_else(PoisonError::into_inner);
            let (answer, changed) = decide(&tokens)?;
            let last = changed[changed.len() - 1].1.clone();
            core.write(auth::writes(&changed));
            tokens.apply(changed);
            Ok::<_, TokenError>((answer, last))
        });
        let answer = decided.await??;
        self.core.synced().await?;
        Ok(answer)
    }
}

/// All tokens, without their secrets. For admins.
#[utoipa::path(get, path = "/api/v1/tokens", operation_id = "list_tokens",
    responses((status = 200, description = "The tokens", body = TokenList), Refusal))]
pub async fn list(State(app): State<Arc<App>>) -> Json<TokenList> {
    Json(TokenList { tokens: app.tokens().list() })
}

/// Makes a token. For admins.
#[utoipa::path(post, path = "/api/v1/tokens", operation_id = "create_token", request_body = TokenRequest,
    responses((status = 201, description = "The token, which is never shown again", body = NewToken), Refusal))]
pub async fn create(
    State(app): State<Arc<App>>,
    body: Bytes,
) -> Result<(StatusCode, Json<NewToken>), ApiError> {
    let (request, now) = (extract::json(&body)?, app.clock.now());
    let (token, details) = app.change_tokens(move |tokens| tokens.create(request, now)).await?;
    Ok((StatusCode::CREATED, Json(NewToken { details, token })))
}

/// Revokes a token for good. Its runs go on. For admins.
#[utoipa::path(delete, path = "/api/v1/tokens/{name}", operation_id = "revoke_token",
    params(("name" = String, Path, description = "The token's name")),
    responses((status = 200, description = "The token", body = Token), Refusal))]
pub async fn revoke(State(app): State<Arc<App>>, Path(name): Path<String>) -> Result<Json<Token>, ApiError> {
    let now = app.clock.now();
    Ok(Json(app.change_tokens(move |tokens| Ok(((), tokens.revoke(&name, now)?))).await?.1))
}
