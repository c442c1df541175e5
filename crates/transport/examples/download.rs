//! Downloads one stream to standard output, from code that has no runtime.
//!
//! ```sh
//! cargo run -p emberwire-transport --features blocking --example download -- \
//!     127.0.0.1:7077 /jars/app.jar > app.jar
//! ```

use std::io::{self, Write};
use std::process::ExitCode;

use emberwire_transport::{NoOpRpcHandler, TransportConf, TransportContext, blocking};

/// Gives the size of the download. One that is cut short is an error.
fn download(address: &str, stream_id: &str, out: &mut impl Write) -> io::Result<u64> {
    let context = TransportContext::new(TransportConf::default(), NoOpRpcHandler);
    let client = blocking::TransportClient::connect(&context, address)?;
    let size = io::copy(&mut client.stream(stream_id)?, out)?;
    out.flush()?;
    Ok(size)
}

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [address, stream_id] = args.as_slice() else {
        eprintln!("usage: download HOST:PORT STREAM_ID > FILE");
        return ExitCode::from(2);
    };
    match download(address, stream_id, &mut io::stdout().lock()) {
        Ok(size) => {
            eprintln!("downloaded {size} bytes");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
