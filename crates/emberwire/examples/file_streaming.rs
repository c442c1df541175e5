//! A server that offers one file, here this program itself, and a client that downloads it.
//!
//! The file leaves by `sendfile`, and neither end holds it in memory.

use emberwire::{
    Bytes, FileSegment, HandlerError, NoOpRpcHandler, Payload, RpcHandler, StreamManager,
    TransportClient, TransportConf, TransportContext, async_trait,
};

struct OneFile(FileSegment);

impl StreamManager for OneFile {
    fn open_stream(&self, _: &TransportClient, stream_id: &str) -> Result<Payload, HandlerError> {
        match stream_id {
            // A clone shares the descriptor.
            "program" => Ok(self.0.clone().into()),
            _ => Err(format!("there is no stream called {stream_id}").into()),
        }
    }
}

#[async_trait]
impl RpcHandler for OneFile {
    async fn receive(&self, _: &TransportClient, _: Bytes) -> Result<Bytes, HandlerError> {
        Err("this server only has streams".into())
    }

    fn stream_manager(&self) -> Option<&dyn StreamManager> {
        Some(self)
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let file = FileSegment::whole(std::env::current_exe()?)?;
    let serving = TransportContext::new(TransportConf::default(), OneFile(file.clone()));
    let server = serving.bind("127.0.0.1:0").await?;

    let factory = TransportContext::new(TransportConf::default(), NoOpRpcHandler).client_factory();
    let client = factory.client(server.local_addr()).await?;

    // A body is an `AsyncRead`, and also a `Stream` of `Bytes`.
    let mut body = client.stream("program").await?;
    let received = tokio::io::copy(&mut body, &mut tokio::io::sink()).await?;
    println!("downloaded {received} bytes of {}", file.path().display());
    assert_eq!(received, file.len());
    Ok(())
}
