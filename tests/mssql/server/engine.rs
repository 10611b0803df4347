//! One session's transaction, as SQL Server keeps it with `XACT_ABORT` off.

use std::collections::HashMap;

use super::wire::{NULL, Reply};

/// The table, and the values as they were written. A later ledger row replaces one with its id.
pub type Row = (String, Vec<String>);

pub const LEDGER: &str = "db_retry_ledger";
const LEDGER_COLUMNS: [&str; 6] =
    ["id", "format", "expires_at", "attempt", "fingerprint", "result"];
const LEVELS: [&str; 5] =
    ["read uncommitted", "read committed", "repeatable read", "serializable", "snapshot"];

#[derive(Default)]
pub struct Database {
    pub rows: Vec<Row>,
    pub procedures: Vec<Procedure>,
}

/// A name, a body of one statement, and how much of that the user may see.
pub struct Procedure(pub &'static str, pub &'static str, pub Visible);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Visible {
    Text,
    /// With EXECUTE alone, its definition is NULL.
    Name,
    /// With no permission it has no row in `sys.sql_modules`, but its owner's procedures can call it.
    Nothing,
}

#[derive(Default)]
pub struct Session {
    pub implicit_transactions: bool,
    /// `@@ROWCOUNT` and `@@ERROR`, which each statement sets anew.
    pub last: (u64, u32),
    variables: HashMap<String, String>,
    context: HashMap<String, String>,
    level: Option<usize>,
    transactions_begun: u32,
    open: Option<Transaction>,
}

#[derive(Default)]
struct Transaction {
    rows: Vec<Row>,
    savepoints: Vec<(String, usize)>,
}

impl Session {
    pub fn abort(&mut self) {
        self.open = None;
    }

    /// The ids of the ledger rows that its transaction has written, and so holds locks on.
    pub fn locks(&self) -> Vec<String> {
        let rows = self.open.iter().flat_map(|open| &open.rows);
        rows.filter(|row| row.0 == LEDGER).map(|row| row.1[0].clone()).collect()
    }

    /// What is left to run of `sql` once its `IF` has been decided.
    pub fn decide<'a>(&self, sql: &'a str) -> Option<&'a str> {
        match (sql.strip_prefix("if @@rowcount = 0 "), sql.strip_prefix("if @@error = 0 ")) {
            (Some(rest), _) => (self.last.0 == 0).then_some(rest),
            (_, Some(rest)) => (self.last.1 == 0).then_some(rest),
            _ if sql == "if @@trancount = 0 return" => self.open.is_none().then_some("return"),
            _ => Some(sql),
        }
    }

    fn begin(&mut self) {
        assert!(self.open.replace(Transaction::default()).is_none(), "a nested transaction");
        self.transactions_begun += 1;
    }

    /// Runs one statement, given in lower case. Gives the rows changed, or an error's number.
    pub fn run(&mut self, sql: &str, db: &mut Database, reply: &mut Reply) -> Result<u64, u32> {
        let stored = &mut db.rows;
        let mut answer = |values: &[String]| reply.rows(values.len(), &[values.to_vec()]);
        let is_open = self.open.is_some();
        match sql.split_whitespace().collect::<Vec<_>>()[..] {
            ["begin", "tran" | "transaction"] => self.begin(),
            ["commit"] | ["commit", "tran"] => {
                stored.extend(self.open.take().ok_or(3902_u32)?.rows)
            }
            ["if", "@@trancount", ">", "0", "rollback"] => self.abort(),
            ["rollback"] => drop(self.open.take().ok_or(3903_u32)?),
            ["save", "transaction", name] => {
                let open = self.open.as_mut().ok_or(628_u32)?;
                open.savepoints.push((name.to_owned(), open.rows.len()));
            }
            ["rollback", "transaction", name] => {
                let open = self.open.as_mut().ok_or(3903_u32)?;
                let at = open.savepoints.iter().rposition(|(saved, _)| saved == name);
                let at = at.ok_or(6401_u32)?;
                open.rows.truncate(open.savepoints[at].1);
                open.savepoints.truncate(at + 1);
            }
            ["set", "implicit_transactions", "off"] => self.implicit_transactions = false,
            ["set", "transaction", "isolation", "level", ..] => {
                self.level = LEVELS.iter().position(|level| sql.ends_with(level));
            }
            ["exec", "commits_and_begins"] => {
                self.run("commit", db, reply)?;
                self.begin();
            }
            ["exec", "begins"] => self.begin(),
            ["declare", name, "nvarchar(4000)", "=", "convert(nvarchar(4000),", hex] => {
                // CONVERT cuts a longer value short, with no error.
                let digits = hex.as_bytes()[2..hex.len() - 1].chunks(4).take(4000);
                let unit = |unit| u16::from_str_radix(str::from_utf8(unit).unwrap(), 16).unwrap();
                let units: Vec<u16> = digits.map(|digits| unit(digits).swap_bytes()).collect();
                self.variables.insert(name.to_owned(), String::from_utf16(&units).unwrap());
            }
            ["exec", "sys.sp_set_session_context", key, value] => {
                let value = self.variables.get(value).map_or(value, String::as_str);
                self.context.insert(quoted(key).to_owned(), value.to_owned());
            }
            ["select", call] if call.starts_with("session_context(") => {
                answer(&[self.context.get(quoted(call)).map_or(NULL, String::as_str).to_owned()]);
            }
            ["exec", name] => {
                let procedure = db.procedures.iter().find(|procedure| procedure.0 == name);
                return self.run(&procedure.ok_or(2812_u32)?.1.to_lowercase(), db, reply);
            }
            ["select", "count(*)", "from", "sys.sql_modules", "where", ..] => {
                answer(&[db.count_modules(sql.split_once(" where ").unwrap().1).to_string()]);
            }
            ["insert", "into", table, "output", "inserted.n", "values", value] => {
                answer(&[value.trim_matches(['(', ')']).to_owned()]);
                return self.insert(table, sql, stored);
            }
            ["insert", "into", table, ..] => return self.insert(table, sql, stored),
            ["update", LEDGER, "set", .., "where", "id", "=", id] => {
                let Some(mut row) = self.ledger_row(stored, id) else { return Ok(0) };
                let list = sql.split_once(" set ").unwrap().1.split_once(" where ").unwrap().0;
                for assignment in items(list) {
                    let (name, value) = assignment.split_once(" = ").unwrap();
                    row[column(name)?] = value.to_owned();
                }
                return Ok(self.write((LEDGER.to_owned(), row), stored));
            }
            ["select", "1"] => reply.one_int(1),
            ["select", "n", "from", table] => {
                let rows = self.visible(stored, table).map(|row| row[..1].to_vec());
                reply.rows(1, &rows.collect::<Vec<_>>());
            }
            ["select", .., "from", LEDGER, "where", "id", "=", id] => {
                if let Some(row) = self.ledger_row(stored, id) {
                    let list = sql["select ".len()..].split_once(" from ").unwrap().0;
                    let values = items(list).into_iter().map(|item| as_text(item, &row));
                    answer(&values.collect::<Result<Vec<_>, _>>()?);
                }
            }
            // No row expires within a test.
            ["select", "top", ..] => reply.rows(1, &[]),
            _ if sql.contains("transaction_isolation_level") => {
                answer(&[(self.level.unwrap_or(1) + 1).to_string()]);
            }
            _ if sql.contains("current_transaction_id") => {
                answer(&[self.transactions_begun.to_string(), u8::from(is_open).to_string()]);
            }
            _ if sql.contains("@@options") => {
                answer(&[u8::from(!is_open && !self.implicit_transactions).to_string()]);
            }
            ["update" | "delete" | "merge" | "create" | "drop", ..] => {}
            ["begin" | "end", "try" | "catch", ..] => {}
            _ => return Err(102),
        }
        Ok(0)
    }

    fn visible<'a>(
        &'a self,
        stored: &'a [Row],
        table: &'a str,
    ) -> impl Iterator<Item = &'a Vec<String>> {
        let own = self.open.iter().flat_map(|open| &open.rows);
        stored.iter().chain(own).filter(move |row| row.0 == table).map(|row| &row.1)
    }

    fn ledger_row(&self, stored: &[Row], id: &str) -> Option<Vec<String>> {
        self.visible(stored, LEDGER).filter(|row| row[0] == id).last().cloned()
    }

    /// Only `t` has no unique key.
    fn insert(&mut self, table: &str, sql: &str, stored: &mut Vec<Row>) -> Result<u64, u32> {
        let (head, list) = sql.split_once("values (").unwrap();
        let list = items(list.strip_suffix(')').unwrap());
        let mut values: Vec<String> = list.iter().map(|value| (*value).to_owned()).collect();
        if table == LEDGER {
            values = vec![NULL.to_owned(); LEDGER_COLUMNS.len()];
            let names = items(head.split(['(', ')']).nth(1).unwrap());
            assert_eq!(names.len(), list.len());
            for (name, value) in names.into_iter().zip(list) {
                values[column(name)?] = value.to_owned();
            }
        }
        if table != "t" && self.visible(stored, table).any(|row| row[0] == values[0]) {
            return Err(2627);
        }
        Ok(self.write((table.to_owned(), values), stored))
    }

    fn write(&mut self, row: Row, stored: &mut Vec<Row>) -> u64 {
        if self.implicit_transactions && self.open.is_none() {
            self.begin();
        }
        self.open.as_mut().map_or(stored, |open| &mut open.rows).push(row);
        1
    }
}

impl Database {
    /// The rows of `sys.sql_modules` that meet one of the `conditions`.
    fn count_modules(&self, conditions: &str) -> usize {
        let sees_all = self.procedures.iter().all(|procedure| procedure.2 == Visible::Text);
        let meets = |Procedure(_, body, visible): &Procedure, condition: &str| match condition {
            "definition is null" => *visible == Visible::Name,
            "isnull(has_perms_by_name(quotename(db_name()), 'database', 'view definition'), 0) = 0" => {
                !sees_all
            }
            _ => {
                let (text, pattern) = condition.split_once(" like ").expect("a known condition");
                let body = if text == "definition" { (*body).into() } else { body.to_lowercase() };
                let pattern = quoted(pattern).replace("[_]", "_");
                let mut parts = pattern.split('%');
                let rest = parts.try_fold(&*body, |rest, part| Some(rest.split_once(part)?.1));
                *visible == Visible::Text && rest.is_some()
            }
        };
        let rows = self.procedures.iter().filter(|procedure| procedure.2 != Visible::Nothing);
        rows.filter(|row| conditions.split(" or ").any(|condition| meets(row, condition))).count()
    }
}

/// Splits a list at the commas that are outside parentheses.
fn items(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ',' && depth == 0
    };
    list.split(is_separator).map(str::trim).collect()
}

fn quoted(text: &str) -> &str {
    text.split('\'').nth(1).unwrap()
}

fn column(name: &str) -> Result<usize, u32> {
    LEDGER_COLUMNS.iter().position(|column| *column == name).ok_or(207)
}

/// Style 2 of CONVERT gives hexadecimal in upper case, with no `0x`.
fn as_text(expression: &str, row: &[String]) -> Result<String, u32> {
    if expression == "cast(format as varchar(6))" {
        return Ok(row[column("format")?].clone());
    }
    let name = expression.strip_prefix("convert(varchar(max), ");
    let name = name.and_then(|rest| rest.strip_suffix(", 2)")).ok_or(102_u32)?;
    Ok(row[column(name)?].strip_prefix("0x").map_or(NULL.to_owned(), str::to_uppercase))
}
