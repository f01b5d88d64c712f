//! An axum service over an indexed table. Requests that commit at the same time share a flush.
//!
//! ```sh
//! cargo run -p fewsync --example web_service -- orders.db
//! curl localhost:3000/orders --json '{"customer": "acme", "cents": 1250}'
//! curl 'localhost:3000/orders?customer=acme'
//! ```

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use fewsync::{ColumnType, Database, ErrorKind, Index, Scan, Schema};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Order {
    id: Option<i64>,
    customer: String,
    cents: i64,
}

#[derive(Deserialize)]
struct Filter {
    customer: String,
}

struct Failure(fewsync::Error);

impl From<fewsync::Error> for Failure {
    fn from(error: fewsync::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.0.kind() {
            ErrorKind::Duplicate => StatusCode::CONFLICT,
            ErrorKind::Invalid | ErrorKind::Limit => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, self.0.to_string()).into_response()
    }
}

/// If the client hangs up, this future is dropped. The order is then either whole or absent.
async fn add(State(db): State<Database>, Json(order): Json<Order>) -> Result<Json<Order>, Failure> {
    let mut txn = db.write_async().await?;
    let id = txn.table("orders")?.insert(&order)?;
    txn.commit_async().await?;
    Ok(Json(Order { id, ..order }))
}

/// A read that misses the cache waits for the device. A long one belongs in `spawn_blocking`.
async fn list(
    State(db): State<Database>,
    Query(filter): Query<Filter>,
) -> Result<Json<Vec<Order>>, Failure> {
    let newest = Scan::index("by_customer").prefix(filter.customer).reverse().limit(100);
    let rows = db.snapshot().table("orders")?.scan(newest)?;
    Ok(Json(rows.map(|row| row?.decode()).collect::<Result<_, _>>()?))
}

async fn app(db: Database) -> fewsync::Result<Router> {
    let mut txn = db.write_async().await?;
    if !txn.contains("orders") {
        let schema = Schema::new()
            .column("id", ColumnType::Integer)
            .column("customer", ColumnType::Text)
            .column("cents", ColumnType::Integer)
            .auto_key("id")
            .index(Index::new("by_customer", ["customer"]));
        txn.create_table("orders", schema)?;
    }
    txn.commit_async().await?;
    Ok(Router::new().route("/orders", post(add).get(list)).with_state(db))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let db = Database::open(std::env::args().nth(1).unwrap_or("orders.db".into()))?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    Ok(axum::serve(listener, app(db).await?).await?)
}

#[tokio::test(flavor = "multi_thread")]
async fn orders_are_stored_and_found_by_customer() {
    use std::io::Write;

    let dir = tempfile::tempdir().unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let app = app(Database::open(dir.path()).unwrap()).await.unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    let ask = |request: &str, body: &str| {
        let mut socket = std::net::TcpStream::connect(address).unwrap();
        let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        write!(socket, "{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}").unwrap();
        std::io::read_to_string(socket).unwrap()
    };

    let (first, third) =
        (r#"{"id":1,"customer":"acme","cents":5}"#, r#"{"id":3,"customer":"acme","cents":5}"#);
    for customer in ["acme", "other", "acme"] {
        let reply = ask("POST /orders", &format!(r#"{{"customer": "{customer}", "cents": 5}}"#));
        assert!(reply.contains(" 200 "), "{reply}");
    }
    assert!(ask("POST /orders", first).contains(" 409 "));
    assert!(ask("GET /orders?customer=acme", "").ends_with(&format!("[{third},{first}]")));
}
