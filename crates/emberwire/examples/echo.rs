//! A server that echoes, and a client with several RPCs in flight on one connection.

use std::time::Duration;

use emberwire::{
    Bytes, HandlerError, RpcHandler, TransportClient, TransportConf, TransportContext, async_trait,
};

struct Echo;

#[async_trait]
impl RpcHandler for Echo {
    async fn receive(&self, _: &TransportClient, message: Bytes) -> Result<Bytes, HandlerError> {
        Ok(message)
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = TransportContext::new(TransportConf::default(), Echo);
    let server = context.bind("127.0.0.1:0").await?;
    let factory = context.client_factory();
    let client = factory.client(server.local_addr()).await?;

    // A call is queued when it is made, not when it is awaited, so these share a round trip.
    let words = ["one", "two", "three"];
    let calls = words.map(|word| client.send_rpc(word));
    for (word, call) in words.into_iter().zip(calls) {
        let answer = call.await?;
        println!("{word} -> {answer:?}");
        assert_eq!(answer, word);
    }

    server.shutdown(Duration::from_secs(1)).await;
    Ok(())
}
