//! MyISAM, Aria and MEMORY tables keep the rows that were written before an error.

use std::collections::BTreeSet;

use super::literal;
use crate::engine::{Ask, TextRows, value};
use crate::failure::{Error, Outcome};
use crate::sql::Summary;

/// Past this many names in a statement, any table may be among them.
const MOST_NAMES: usize = 200;

const HAS_NO_TRANSACTIONS: &str =
    "engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO')";
const IS_USERS: &str =
    "table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')";

/// Reads `SHOW WARNINGS`.
pub(super) fn by_warnings(warnings: &TextRows) -> Outcome {
    let warns = warnings.iter().any(|row| row.get(1).and_then(Option::as_deref) == Some("1196"));
    if warns { Outcome::Unknown } else { Outcome::NotApplied }
}

/// The server does not warn when no table with transactions took part. So this asks whether the
/// statement could have written to one without.
pub(super) async fn by_tables(
    session: &mut dyn Ask,
    (sql, summary): (&str, &Summary),
) -> Result<Outcome, Error> {
    let is_in_name = |next: char| next.is_alphanumeric() || "_$".contains(next);
    let bare = sql.split(|next| !is_in_name(next));
    let quoted = ['`', '"'].into_iter().flat_map(|quote| sql.split(quote).skip(1).step_by(2));
    let mut names = BTreeSet::new();
    for name in bare.chain(quoted).filter(|name| name.len() <= 256 && name.parse::<u64>().is_err())
    {
        if names.insert(name) && names.len() > MOST_NAMES {
            break;
        }
    }
    // The catalog compares names without case, and holds only the first plane of Unicode.
    let listed: Vec<String> =
        (names.iter().filter(|name| name.chars().all(|next| next <= '\u{ffff}')))
            .map(|name| format!("CONVERT({} USING utf8)", literal(name)))
            .collect();
    let (schemas, tables) = match names.len() > MOST_NAMES {
        true => ("TRUE".to_owned(), "TRUE".to_owned()),
        false => {
            let listed = listed.join(", ");
            (format!("table_schema IN (DATABASE(), {listed})"), format!("table_name IN ({listed})"))
        }
    };
    let count = |what: &str, among: &str| {
        format!(
            "(SELECT COUNT(*) FROM information_schema.tables WHERE {schemas} AND {IS_USERS} AND {among} AND {what})"
        )
    };
    // A view or a function can reach a table that the statement does not name.
    let named = format!(
        "SELECT {}, {}",
        count(HAS_NO_TRANSACTIONS, &tables),
        count("table_type = 'VIEW'", &tables)
    );
    let mut rows = session.ask(&named).await?;
    if value(&rows, 0) == Some("0") && (summary.calls_routine || value(&rows, 1) != Some("0")) {
        rows = session.ask(&format!("SELECT {}", count(HAS_NO_TRANSACTIONS, "TRUE"))).await?;
    }
    Ok(if value(&rows, 0) == Some("0") { Outcome::NotApplied } else { Outcome::Unknown })
}
