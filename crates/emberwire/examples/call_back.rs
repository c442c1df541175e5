//! A server that asks its client a question before it answers, as a Spark driver does with its
//! executors. Both ends have a handler, and they share one connection.

use emberwire::{
    Bytes, HandlerError, RpcHandler, TransportClient, TransportConf, TransportContext, async_trait,
};

struct Driver;

#[async_trait]
impl RpcHandler for Driver {
    async fn receive(&self, peer: &TransportClient, name: Bytes) -> Result<Bytes, HandlerError> {
        let cores = peer.send_rpc("how many cores?").await?;
        let (name, cores) = (str::from_utf8(&name)?, str::from_utf8(&cores)?);
        Ok(format!("registered {name} with {cores} cores").into())
    }
}

struct Executor;

#[async_trait]
impl RpcHandler for Executor {
    async fn receive(&self, _: &TransportClient, question: Bytes) -> Result<Bytes, HandlerError> {
        println!("the driver asks: {question:?}");
        Ok("8".into())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let driver =
        TransportContext::new(TransportConf::default(), Driver).bind("127.0.0.1:0").await?;
    let factory = TransportContext::new(TransportConf::default(), Executor).client_factory();
    let client = factory.client(driver.local_addr()).await?;

    let answer = client.send_rpc("executor-1").await?;
    println!("the driver answers: {answer:?}");
    assert_eq!(answer, "registered executor-1 with 8 cores");
    Ok(())
}
