//! The accept loop of the metrics port and of the admin socket.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::task::JoinSet;

/// Few, because every descriptor used here is one less for blocks. Others wait in the backlog.
const MAX_CONNECTIONS: usize = 32;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Answers each connection in a task of its own. Dropping this future ends those tasks.
pub(super) async fn serve<C, A, T>(accept: impl Fn() -> A, answer: impl Fn(C) -> T) -> Infallible
where
    A: Future<Output = io::Result<C>>,
    T: Future<Output = ()> + Send + 'static,
{
    let mut tasks = JoinSet::new();
    loop {
        if tasks.len() == MAX_CONNECTIONS {
            tasks.join_next().await;
        }
        match accept().await {
            Ok(connection) => drop(tasks.spawn(answer(connection))),
            Err(error) => {
                tracing::debug!(%error, "cannot accept a connection");
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }
}
