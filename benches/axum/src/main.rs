//! An axum server that knows nothing of ukl.

use axum::Router;
use axum::routing::get;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let router = Router::new().route("/index.html", get(async || "Hello, World!"));
    axum::serve(TcpListener::bind("[::]:8080").await?, router).await
}
