//! Encodes parameters before the driver does. Its error type does not tell a value that it could
//! not send from a reply that it could not read, and only the first is sure to have run nothing.

use std::fmt;

use bytes::{Bytes, BytesMut};
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tower::BoxError;

use crate::failure::{Error, ErrorKind};
use crate::request::Value;

pub(super) struct Encoded {
    /// `None` is NULL.
    bytes: Option<Bytes>,
    format: Format,
}

pub(super) fn encode(
    values: &[&(dyn ToSql + Sync)],
    types: &[Type],
) -> Result<Vec<Encoded>, Error> {
    let not_sent = |message: String| Error::refused(ErrorKind::Misuse, message);
    if values.len() != types.len() {
        let (expected, given) = (types.len(), values.len());
        return Err(not_sent(format!("expected {expected} parameters but got {given}")));
    }
    let mut buffer = BytesMut::new();
    let encoded = values.iter().zip(types).zip(1..).map(|((value, ty), number)| {
        let is_null = value.to_sql_checked(ty, &mut buffer).map_err(|cause| {
            not_sent(format!("parameter ${number} cannot be sent as {ty}")).with_source(cause)
        })?;
        let bytes = Some(buffer.split().freeze()).filter(|_| matches!(is_null, IsNull::No));
        Ok(Encoded { bytes, format: value.encode_format(ty) })
    });
    encoded.collect()
}

impl ToSql for Encoded {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        let Some(bytes) = &self.bytes else { return Ok(IsNull::Yes) };
        out.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        self.format
    }

    to_sql_checked!();
}

/// The driver logs its parameters at DEBUG.
impl fmt::Debug for Encoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}

/// A [`Value`] in text form, which the server reads as whatever type the statement needs.
#[derive(Debug)]
pub(super) struct AsText<'a>(pub &'a Value);

impl ToSql for AsText<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        let text = match self.0 {
            Value::Bool(value) => value.map(|value| value.to_string()),
            Value::Int(value) => value.map(|value| value.to_string()),
            Value::BigInt(value) => value.map(|value| value.to_string()),
            Value::Double(value) => value.map(|value| value.to_string()),
            Value::Text(value) => value.clone(),
            Value::Bytes(value) => value.as_ref().map(|bytes| format!("\\x{}", hex::encode(bytes))),
        };
        out.extend_from_slice(text.as_deref().unwrap_or_default().as_bytes());
        Ok(if text.is_some() { IsNull::No } else { IsNull::Yes })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
