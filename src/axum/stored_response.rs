//! A whole HTTP response as the result of [`Db::idempotent`](crate::Db::idempotent).

use std::fmt;

use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Value, json};

use crate::db::Idempotent;
use crate::failure::{Error, ErrorKind};

/// Encoding can double it, and it must still fit the ledger's 1 MiB with its headers.
const LARGEST_BODY: usize = 256 << 10;

const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// An HTTP response that [`Db::idempotent`](crate::Db::idempotent) stores with the work, so that a
/// repeat gets the same status and the same bytes, even after a deploy has changed your types.
///
/// Make it in the transaction's body, and return the call's result from the handler. The first
/// request gets the response as you made it. A repeat gets the status, the body, the headers that
/// you chose, and `Idempotent-Replayed: true`.
///
/// The work commits whatever the status is. To roll back and store nothing, return an `Err`.
///
/// ```
/// # #[cfg(feature = "sqlx-sqlite")] #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower::BoxError> {
/// use axum::http::{Request, StatusCode, header::LOCATION};
/// use axum::{Router, routing::post};
/// use tower::ServiceExt;
/// use tower_db_retry::{Error, IdempotencyKey, Idempotent, Ledger, SqliteDb, StoredResponse};
///
/// async fn create(db: SqliteDb, key: IdempotencyKey, text: String) -> Result<Idempotent<StoredResponse>, Error> {
///     let user = 7; // from the request's credentials
///     db.idempotent(key.scope(user), &text, async |tx| {
///         let insert = sqlx::query("insert into notes values (?)").bind(&text);
///         let id = insert.execute(tx).await?.last_insert_rowid();
///         let response = (StatusCode::CREATED, [(LOCATION, format!("/notes/{id}"))], "saved");
///         StoredResponse::new(response, [LOCATION]).await
///     })
///     .await
/// }
///
/// # let db = SqliteDb::builder().ledger(Ledger::default()).connect("sqlite::memory:").await?;
/// # db.create_ledger().await?;
/// # sqlx::raw_sql("create table notes (text text)").execute(&db).await?;
/// let app = Router::new().route("/notes", post(create)).with_state(db);
/// for is_repeat in [false, true] {
///     let request = Request::post("/notes").header("idempotency-key", "k1").body("milk".to_owned())?;
///     let response = app.clone().oneshot(request).await?;
///     assert_eq!(response.status(), StatusCode::CREATED);
///     assert_eq!(response.headers()[LOCATION], "/notes/1");
///     assert_eq!(response.headers().contains_key("idempotent-replayed"), is_repeat);
/// }
/// # Ok(()) }
/// # #[cfg(not(feature = "sqlx-sqlite"))] fn main() {}
/// ```
#[derive(Clone)]
pub struct StoredResponse {
    response: http::Response<Bytes>,
    /// The headers to store. The others stay in memory, for the first request alone.
    chosen: Vec<HeaderName>,
}

impl StoredResponse {
    /// Reads `response` to its end. Only the `headers` that you name are stored, along with
    /// `Content-Type` and `Content-Encoding`, without which the body cannot be read.
    ///
    /// # Errors
    ///
    /// If the body is over 256 KiB, or is a stream that fails. Return the error from the
    /// transaction's body, and the work is rolled back.
    pub async fn new(
        response: impl IntoResponse,
        headers: impl IntoIterator<Item = HeaderName>,
    ) -> Result<Self, Error> {
        let chosen = headers.into_iter().chain([CONTENT_TYPE, CONTENT_ENCODING]).collect();
        let (parts, body) = response.into_response().into_parts();
        Ok(Self { response: http::Response::from_parts(parts, read(body).await?), chosen })
    }

    fn from_json(json: &Value) -> Option<Self> {
        let mut response = http::Response::new(decode(&json["body"])?);
        *response.status_mut() =
            StatusCode::from_u16(json["status"].as_u64()?.try_into().ok()?).ok()?;
        for header in json["headers"].as_array()? {
            let name = HeaderName::try_from(header[0].as_str()?).ok()?;
            response
                .headers_mut()
                .append(name, HeaderValue::from_bytes(&decode(&header[1])?).ok()?);
        }
        Some(Self { chosen: response.headers().keys().cloned().collect(), response })
    }
}

async fn read(body: Body) -> Result<Bytes, Error> {
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    let broken = |cause| {
        Error::refused(ErrorKind::Misuse, "the body of a response to store could not be read")
            .with_source(cause)
    };
    while let Some(chunk) = chunks.try_next().await.map_err(broken)? {
        if bytes.len() + chunk.len() > LARGEST_BODY {
            let message = "the body of a stored response must not pass 256 KiB; \
                           answer with an id or a link, and serve the rest from another route";
            return Err(Error::refused(ErrorKind::Misuse, message));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}

/// Text stays text. A control character takes six bytes in JSON, so it counts as binary.
fn encode(bytes: &[u8]) -> Value {
    let is_plain = bytes.iter().all(|byte| *byte >= b' ' || byte.is_ascii_whitespace());
    match str::from_utf8(bytes) {
        Ok(text) if is_plain => text.into(),
        _ => json!({ "hex": hex::encode(bytes) }),
    }
}

fn decode(json: &Value) -> Option<Bytes> {
    match json.as_str() {
        Some(text) => Some(text.to_owned().into()),
        None => Some(hex::decode(json["hex"].as_str()?).ok()?.into()),
    }
}

// Ledger rows outlive a release, so this form must stay readable.
impl Serialize for StoredResponse {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { response, chosen } = self;
        let headers = response.headers().iter().filter(|(name, _)| chosen.contains(name));
        let headers = headers.map(|(name, value)| json!([name.as_str(), encode(value.as_bytes())]));
        json!({
            "status": response.status().as_u16(),
            "headers": headers.collect::<Value>(),
            "body": encode(response.body()),
        })
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for StoredResponse {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(&Value::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom("not a stored HTTP response"))
    }
}

/// The response, with `Idempotent-Replayed: true` if it was read from the ledger.
impl IntoResponse for Idempotent<StoredResponse> {
    fn into_response(self) -> Response {
        let mut response = self.value.response.map(Body::from);
        if self.replayed {
            response.headers_mut().insert(REPLAYED, HeaderValue::from_static("true"));
        }
        response
    }
}

/// Shows neither the headers nor the body.
impl fmt::Debug for StoredResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredResponse")
            .field("status", &self.response.status())
            .finish_non_exhaustive()
    }
}
