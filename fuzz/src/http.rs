//! Requests to an acceptor's HTTP routes, in memory. A pull connects to no peer.

use fewsync_acceptor::rig::answer_http;

use crate::edits::Sample;
use crate::wire::reopen_after;

const TENANT: &str = "00000000000000000000000000000001";

/// Each route with a valid body, and the status that it gives once the first timeline exists.
fn routes(timeline: u8) -> [(String, String, u16); 11] {
    let tenant = format!("/v1/tenant/{TENANT}");
    let path = format!("{tenant}/timeline/{:032x}", 1);
    let ids = format!(r#""tenant_id":"{TENANT}","timeline_id":"{timeline:032x}""#);
    let members = |generation: u8, node: u8| {
        let set = format!(r#"[{{"id":{node},"host":"a","pg_port":1}}]"#);
        format!(r#"{{"generation":{generation},"members":{set},"new_members":{set}}}"#)
    };
    let creation = format!(
        r#"{{{ids},"mconf":{},"pg_version":170005,"system_id":7,"wal_seg_size":1048576,"start_lsn":"0/100028","commit_lsn":"0/100028"}}"#,
        members(1, 1)
    );
    let pull = format!(r#"{{{ids},"mconf":{},"http_hosts":["http://peer:1"]}}"#, members(2, 1));
    [
        ("POST /v1/tenant/timeline".into(), creation, 200),
        ("POST /v1/pull_timeline".into(), pull, 503),
        (format!("PUT {path}/membership"), members(2, 1), 200),
        (format!("PUT {path}/exclude"), members(2, 2), 200),
        (format!("POST {path}/term_bump"), r#"{"term":1000000000000000000}"#.into(), 200),
        (format!("GET {path}?a=b"), String::new(), 200),
        (format!("GET {path}/snapshot/2"), String::new(), 200),
        (format!("DELETE {path}"), String::new(), 200),
        (format!("DELETE {tenant}"), String::new(), 200),
        ("GET /v1/utilization".into(), String::new(), 200),
        ("GET /metrics".into(), String::new(), 200),
    ]
}

fn request(route: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("{route} HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

/// Sends an edited request, a route with any body, or any bytes, to an acceptor with one timeline.
pub fn requests(input: &[u8]) {
    let Some((&[route, form], rest)) = input.split_first_chunk() else { return };
    let ([(create, creation, _), ..], routes) = (routes(1), routes(2));
    let (route, body, status) = &routes[usize::from(route) % routes.len()];
    let valid = request(route, body.as_bytes());
    let sent = match form % 4 {
        0 | 1 => Sample::new(valid.clone()).edited(rest),
        2 => request(route, rest),
        _ => rest.to_vec(),
    };
    reopen_after(|acceptor| {
        let answer = |request: &[u8]| answer_http(&acceptor, request).ok();
        assert_eq!(answer(&request(&create, creation.as_bytes())), Some(200));
        let answered = answer(&sent);
        assert!(sent != valid || answered == Some(*status), "{route}: {answered:?}");
    });
}
