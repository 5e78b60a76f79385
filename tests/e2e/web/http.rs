//! Just enough of an HTTP client: one request to a connection, with exactly the headers given.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

use crate::harness::{Cluster, wait_for};

pub(crate) struct Web {
    pub address: String,
    pub token: String,
}

#[derive(Debug)]
pub(crate) struct Response {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
}

impl Web {
    pub(crate) fn of(cluster: &Cluster) -> Self {
        let token = fs::read_to_string(cluster.home().join("token")).unwrap().trim().to_owned();
        Self { address: cluster.web_address.clone(), token }
    }

    /// `request` is a method and a path. Each of `headers` is a whole line.
    pub(crate) fn open(&self, request: &str, headers: &[&str], body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let (host, length) = (&self.address, body.len());
        let head = format!("{request} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\nContent-Length: {length}\r\n");
        stream.write_all(format!("{head}{headers}\r\n{body}").as_bytes()).unwrap();
        stream
    }

    pub(crate) fn send(&self, request: &str, headers: &[&str], body: &str) -> Response {
        Response::read(self.open(request, headers, body))
    }

    pub(crate) fn bearer(&self) -> String {
        format!("Authorization: Bearer {}", self.token)
    }

    pub(crate) fn page(&self, path: &str) -> Response {
        self.send(&format!("GET {path}"), &[&self.bearer(), "Accept: text/html"], "")
    }

    /// `route` is under `/api/v1`.
    pub(crate) fn get(&self, route: &str) -> Response {
        self.call("GET", route, &Value::Null)
    }

    pub(crate) fn post(&self, route: &str, body: &Value) -> Response {
        self.call("POST", route, body)
    }

    pub(crate) fn call(&self, method: &str, route: &str, body: &Value) -> Response {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.send(&format!("{method} /api/v1{route}"), &[&self.bearer(), "Content-Type: application/json"], &body)
    }

    /// The route of the new application.
    #[track_caller]
    pub(crate) fn submit(&self, submission: &Value) -> String {
        let response = self.post("/applications", submission).is(201);
        response.header("location").strip_prefix("/api/v1").unwrap().to_owned()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, route: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(route, || Some(self.get(route).json()).filter(&holds))
    }
}

impl Response {
    pub(crate) fn read(mut stream: impl Read) -> Self {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        let (head, mut rest) = split_at(&bytes, b"\r\n\r\n");
        let mut response = Self { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: Vec::new() };
        while response.header("transfer-encoding") == "chunked" && !rest.is_empty() {
            let (size, chunks) = split_at(rest, b"\r\n");
            let (chunk, later) = chunks.split_at(usize::from_str_radix(size, 16).unwrap());
            response.body.extend(chunk);
            rest = &later[2..];
        }
        response.body.extend(rest);
        response
    }

    /// Empty if there is none. `name` is in lower case.
    pub(crate) fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", String::from_utf8_lossy(&self.body));
        self
    }

    #[track_caller]
    pub(crate) fn text(self) -> String {
        String::from_utf8(self.is(200).body).unwrap()
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// Checks that it is an error in JSON, whose message holds `words`.
    #[track_caller]
    pub(crate) fn fails(self, status: u16, code: &str, words: &str) {
        let response = self.is(status);
        assert_eq!(response.header("content-type"), "application/json");
        let error = &serde_json::from_slice::<Value>(&response.body).unwrap()["error"];
        assert!(error["code"] == code && error["message"].as_str().unwrap().contains(words), "{error}");
    }
}

fn split_at<'a>(bytes: &'a [u8], separator: &[u8]) -> (&'a str, &'a [u8]) {
    let at = bytes.windows(separator.len()).position(|window| window == separator).expect("a whole response");
    (str::from_utf8(&bytes[..at]).unwrap(), &bytes[at + separator.len()..])
}
