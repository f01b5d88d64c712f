use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use fewsync::{Backups, Options};

use super::*;

/// Names the folder, in the process that takes the backup.
const FOLDER: &str = "WEB_SERVICE_FOLDER";

async fn serve(db: &Database) -> SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app(db.clone()).unwrap()).into_future());
    address
}

/// Gives the status and the body.
fn ask(address: SocketAddr, request: &str, body: &str) -> (String, String) {
    let mut socket = TcpStream::connect(address).unwrap();
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
    write!(socket, "{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}").unwrap();
    let reply = std::io::read_to_string(socket).unwrap();
    (reply[9..12].into(), reply.split_once("\r\n\r\n").unwrap().1.into())
}

fn order(address: SocketAddr, customer: &str) -> Uuid {
    let items = r#"[{"sku": "bolt", "count": 3, "price": "4.10"}]"#;
    let basket = format!(r#"{{"customer": "{customer}", "items": {items}}}"#);
    serde_json::from_str::<Order>(&ask(address, "POST /orders", &basket).1).unwrap().id
}

fn orders_of_acme(address: SocketAddr) -> Vec<Order> {
    serde_json::from_str(&ask(address, "GET /orders?customer=acme", "").1).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn orders_of_both_schemas_are_listed_and_unpaid_ones_expire() {
    let dir = tempfile::tempdir().unwrap();
    let (db, old) = (Database::open(dir.path()).unwrap(), Uuid::new_v4());
    db.migrate(1, &migrations()[0]).unwrap();
    let row = (old, "acme", "2020-01-01", "9.90", Vec::<Item>::new(), Payment::Invoice);
    db.transact(|txn| txn.table("orders")?.insert(&row)).unwrap();

    let address = serve(&db).await;
    let [paid, _, unpaid] = ["acme", "other", "acme"].map(|customer| order(address, customer));
    let card = r#"{"Card": {"last_digits": "4242"}}"#;
    let pay = || ask(address, &format!("POST /orders/{paid}/payment"), card).0;
    assert_eq!([pay(), pay()], ["204", "404"]);
    let listed = orders_of_acme(address)
        .into_iter()
        .map(|it| (it.id, it.total.to_string(), it.expires.is_some()));
    let wanted = [(unpaid, "12.30", true), (paid, "12.30", false), (old, "9.90", false)];
    assert_eq!(
        Vec::from_iter(listed),
        wanted.map(|(id, total, expires)| (id, total.into(), expires))
    );

    db.transact(|txn| txn.table("orders")?.update(unpaid, Set::new("expires", Timestamp::now())))
        .unwrap();
    let began = Instant::now();
    while orders_of_acme(address).len() > 2 {
        assert!(began.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(matches!(orders_of_acme(address)[0].payment, Some(Payment::Card { .. })));
}

#[tokio::test(flavor = "multi_thread")]
async fn another_process_backs_it_up_while_it_serves() {
    let backups = |dir: &Path| Backups::directory(dir.join("backups"));
    if let Some(dir) = std::env::var_os(FOLDER) {
        let db = Options::new().read_only(true).open(Path::new(&dir).join("db")).unwrap();
        db.backup(&backups(dir.as_ref())).unwrap();
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let address = serve(&Database::open(dir.path().join("db")).unwrap()).await;
    let mut ids = Vec::from_iter((0..50).map(|_| order(address, "acme")));
    let mut command = Command::new(std::env::current_exe().unwrap());
    let mut other = command.arg("another_process").env(FOLDER, dir.path()).spawn().unwrap();
    while other.try_wait().unwrap().is_none() {
        ids.push(order(address, "acme"));
    }
    assert!(other.wait().unwrap().success());

    let restored = Options::new().restore(&backups(dir.path()), dir.path().join("new")).unwrap();
    let rows = restored.snapshot().table("orders").unwrap().get_many(&ids).unwrap();
    let count = rows.iter().take_while(|row| row.is_some()).count();
    assert!(count >= 50 && restored.check().unwrap().rows == count as u64);
    assert_eq!(restored.snapshot().schema_version().unwrap(), 2);
}
