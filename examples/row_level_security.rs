//! Many tenants on one pool, kept apart by PostgreSQL's row-level security.
//!
//! `DATABASE_URL` names a scratch database, and a user who may create roles.
//!
//! ```sh
//! DATABASE_URL=postgres://admin:password@localhost/scratch \
//!     cargo run --example row_level_security --features axum,sqlx-postgres
//! ```

use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::{Method, StatusCode, header::AUTHORIZATION};
use axum::{Router, middleware::map_request, routing::get};
use sqlx::AssertSqlSafe;
use sqlx::postgres::PgConnectOptions;
use tower::{BoxError, ServiceExt};
use tower_db_retry::{Error, PgDb, RequestSettings, RouteRetryLayer};

/// A setting that has ended reads as '', and one never set as NULL. Neither may be a tenant.
const SCHEMA: &str = "
    create table example_notes (
        tenant text not null default nullif(current_setting('app.tenant', true), ''),
        note text not null
    );
    alter table example_notes enable row level security;
    create policy own_rows on example_notes
        using (tenant = nullif(current_setting('app.tenant', true), ''));
    grant select, insert on example_notes to example_app";

const CLEAN_UP: &str = "drop table if exists example_notes; drop role if exists example_app";

fn app(db: PgDb) -> Router {
    Router::new()
        .route("/notes", get(list).post(add))
        .layer(map_request(authenticate))
        .layer(RouteRetryLayer::default())
        .with_state(db)
}

/// Stands in for your own authentication.
async fn authenticate(mut request: Request) -> Result<Request, StatusCode> {
    let tenant = match request.headers().get(AUTHORIZATION).map(|token| token.as_bytes()) {
        Some(b"Bearer ann") => "acme",
        Some(b"Bearer bob") => "globex",
        _ => return Err(StatusCode::UNAUTHORIZED),
    };
    request.extensions_mut().get_or_insert_default::<RequestSettings>().set("app.tenant", tenant);
    Ok(request)
}

/// The extracted `db` has the request's settings. One from `State` would not, and would see no rows.
async fn list(db: PgDb) -> Result<String, Error> {
    Ok(notes(&db).await?.join(", "))
}

async fn add(db: PgDb, note: String) -> Result<(), Error> {
    db.transaction(async |tx| {
        sqlx::query("insert into example_notes (note) values ($1)").bind(&note).execute(tx).await?;
        Ok(())
    })
    .await
}

/// No query names a tenant. The server adds that.
async fn notes(db: &PgDb) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("select note from example_notes order by note").fetch_all(db).await
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url =
        std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL to a scratch database")?;
    let admin = PgDb::connect(&url).await?;
    // Policies bind neither a superuser nor the table's owner, so the service has its own role.
    let password = format!("{:x}", fastrand::u128(..));
    let role = format!("create role example_app login password '{password}'");
    sqlx::raw_sql(AssertSqlSafe(format!("{CLEAN_UP}; {role}; {SCHEMA}"))).execute(&admin).await?;

    // With one connection, each tenant gets the session that the other has just used.
    let options = url.parse::<PgConnectOptions>()?.username("example_app").password(&password);
    let db = PgDb::builder().max_connections(1).connect_with(options).await?;
    check(&db).await?;

    db.close().await;
    sqlx::raw_sql(CLEAN_UP).execute(&admin).await?;
    Ok(())
}

async fn check(db: &PgDb) -> Result<(), BoxError> {
    let app = app(db.clone());
    let send = async |method, user: &str, body: &str| -> Result<String, BoxError> {
        let request = Request::builder().method(method).uri("/notes");
        let request = request.header(AUTHORIZATION, format!("Bearer {user}"));
        let response = app.clone().oneshot(request.body(body.to_owned())?).await?;
        assert_eq!(response.status(), StatusCode::OK);
        Ok(String::from_utf8(to_bytes(response.into_body(), 1024).await?.into())?)
    };
    for (user, note) in [("ann", "anvils"), ("bob", "globes"), ("ann", "rockets")] {
        send(Method::POST, user, note).await?;
    }
    for (user, expected) in [("ann", "anvils, rockets"), ("bob", "globes")] {
        let seen = send(Method::GET, user, "").await?;
        println!("{user} sees: {seen}");
        assert_eq!(seen, expected);
    }

    // Outside a request, as in a background job, name the tenant yourself.
    let globex = db.with_setting("app.tenant", "globex");
    assert_eq!(notes(&globex).await?, ["globes"]);

    let stray = sqlx::query("insert into example_notes values ('acme', 'stray')").execute(&globex);
    let refusal = Error::from(stray.await.expect_err("the policy covers writes too"));
    println!("globex writes a row for acme: {refusal}");
    assert_eq!(refusal.failure().code, Some(tower_db_retry::Code::postgres("42501")));

    let seen = notes(db).await?;
    println!("the next caller, with no tenant, sees: {seen:?}");
    assert!(seen.is_empty());
    Ok(())
}
