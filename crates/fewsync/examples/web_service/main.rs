//! An order store behind axum: UUID keys, money, nested values, expiry and two migrations.
//! Requests that commit at the same time share a flush.
//!
//! ```sh
//! cargo run -p fewsync --example web_service -- orders.db
//! curl localhost:3000/orders --json '{"customer": "acme", "items": [{"sku": "bolt", "count": 3, "price": "4.10"}]}'
//! curl localhost:3000/orders/THE-ID/payment --json '{"Card": {"last_digits": "4242"}}'
//! curl 'localhost:3000/orders?customer=acme'
//! fewsync backup orders.db backups    # while it serves
//! ```

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use fewsync::{
    Column, ColumnType, Condition, Database, ErrorKind, Index, Migration, Scan, Schema, Set,
    Timestamp,
};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// An order that is not paid within this time is deleted.
const SECONDS_TO_PAY: i64 = 3600;

#[derive(Debug, Serialize, Deserialize)]
struct Order {
    id: Uuid,
    customer: String,
    placed: Timestamp,
    total: Decimal,
    items: Vec<Item>,
    payment: Option<Payment>,
    expires: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Item {
    sku: String,
    count: u32,
    price: Decimal,
}

#[derive(Debug, Serialize, Deserialize)]
enum Payment {
    Card { last_digits: String },
    Invoice,
}

/// Each start runs those that the database has not had. The first is the service's first schema.
fn migrations() -> [Migration; 2] {
    let orders = Schema::new()
        .column("id", ColumnType::Uuid)
        .column("customer", ColumnType::Text)
        .column("placed", ColumnType::Timestamp)
        .column("amount", ColumnType::Text)
        .column("items", ColumnType::Json)
        .nullable("payment", ColumnType::Json)
        .key(["id"]);
    let first = Migration::new().create_table("orders", orders);
    let second = Migration::new()
        .rename_column("orders", "amount", "total")
        .retype_column("orders", "total", ColumnType::Decimal)
        .create_index("orders", Index::new("newest", ["customer", "placed"]).descending("placed"))
        .add_column("orders", Column::nullable("expires", ColumnType::Timestamp))
        .set_expiry("orders", Some("expires"));
    [first, second]
}

#[derive(Deserialize)]
struct Basket {
    customer: String,
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Filter {
    customer: String,
}

struct Failure(StatusCode, String);

impl From<fewsync::Error> for Failure {
    fn from(error: fewsync::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid | ErrorKind::Limit => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}

/// If the client hangs up, this future is dropped. The order is then either whole or absent.
async fn place(
    State(db): State<Database>,
    Json(basket): Json<Basket>,
) -> Result<Json<Order>, Failure> {
    let Basket { customer, items } = basket;
    let add =
        |sum: Decimal, item: &Item| sum.checked_add(item.price.checked_mul(item.count.into())?);
    let total = items.iter().try_fold(Decimal::ZERO, add);
    let total = total.ok_or(Failure(StatusCode::BAD_REQUEST, "the total is too large".into()))?;
    let placed = Timestamp::now();
    let expires = Timestamp::new(placed.seconds() + SECONDS_TO_PAY, 0);
    let order =
        Order { id: Uuid::new_v4(), customer, placed, total, items, payment: None, expires };

    let mut txn = db.begin_async().await?;
    txn.table("orders")?.insert(&order)?;
    txn.commit_async().await?;
    Ok(Json(order))
}

/// Two payments of one order wait for each other's lock, so this takes a thread that may block.
async fn pay(
    State(db): State<Database>,
    Path(id): Path<Uuid>,
    Json(payment): Json<Payment>,
) -> Result<StatusCode, Failure> {
    let unpaid = Scan::matching(Condition::eq("id", id).and(Condition::is_null("payment")));
    let paid = Set::new("payment", payment).and("expires", None::<Timestamp>);
    let update = move || db.transact(|txn| txn.table("orders")?.update_rows(unpaid.clone(), &paid));
    let updated = tokio::task::spawn_blocking(update).await.expect("the update does not panic")?;
    Ok(if updated == 1 { StatusCode::NO_CONTENT } else { StatusCode::NOT_FOUND })
}

/// A read that misses the cache waits for the device. A long one belongs in `spawn_blocking`.
async fn list(
    State(db): State<Database>,
    Query(filter): Query<Filter>,
) -> Result<Json<Vec<Order>>, Failure> {
    let newest =
        Scan::index("newest").filter(Condition::eq("customer", filter.customer)).limit(100);
    let rows = db.snapshot().table("orders")?.scan(newest)?;
    Ok(Json(rows.map(|row| row?.decode()).collect::<Result<_, _>>()?))
}

fn app(db: Database) -> fewsync::Result<Router> {
    for (version, migration) in (1..).zip(migrations()) {
        db.migrate(version, &migration)?;
    }
    let routes = Router::new().route("/orders", post(place).get(list));
    Ok(routes.route("/orders/{id}/payment", post(pay)).with_state(db))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let app = app(Database::open(std::env::args().nth(1).unwrap_or("orders.db".into()))?)?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    Ok(axum::serve(listener, app).await?)
}

#[cfg(test)]
mod tests;
