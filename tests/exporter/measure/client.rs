//! A bare keep-alive HTTP client, so that the time measured is the server's.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::Outcome;

pub(crate) struct Client {
    stream: BufReader<TcpStream>,
    body: Vec<u8>,
}

impl Client {
    pub(crate) fn connect(address: &str) -> Outcome<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Ok(Self { stream: BufReader::with_capacity(1 << 18, stream), body: vec![0; 1 << 20] })
    }

    /// The time until the last byte of the body.
    pub(crate) fn scrape(&mut self, encoding: &str) -> Outcome<Duration> {
        let request = format!(
            "GET /metrics HTTP/1.1\r\nHost: localhost\r\nAccept-Encoding: {encoding}\r\n\r\n"
        );
        let started = Instant::now();
        self.stream.get_mut().write_all(request.as_bytes())?;
        let status = self.line()?;
        if !status.contains(" 200 ") {
            return Err(format!("the server said `{status}`").into());
        }
        let mut length = None;
        while let Some((name, value)) = self.line()?.split_once(": ") {
            if name.eq_ignore_ascii_case("content-length") {
                length = Some(value.parse()?);
            }
        }
        match length {
            Some(length) => self.stream.read_exact(&mut self.body[..length])?,
            None => while self.chunk()? > 0 {},
        }
        Ok(started.elapsed())
    }

    fn chunk(&mut self) -> Outcome<usize> {
        let length = usize::from_str_radix(&self.line()?, 16)?;
        self.stream.read_exact(&mut self.body[..length + "\r\n".len()])?;
        Ok(length)
    }

    fn line(&mut self) -> Outcome<String> {
        let mut line = String::new();
        self.stream.read_line(&mut line)?;
        Ok(line.trim_end().into())
    }
}
