//! `sqlvouch mcp`: the protocol's side. `worker` does the reviews, one at a time, on a thread of its own.

mod answers;
mod stamps;
mod worker;

use std::path::PathBuf;
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::change::Place;
use worker::{Call, Job};

const INSTRUCTIONS: &str = "Rehearses PostgreSQL on this repository's schema. Call review_sql on each query or migration \
    that you write, and mend what fails. A held draft needs a fact from a person: ask them its open question.";

struct Server {
    tools: Vec<Tool>,
    jobs: mpsc::Sender<Job>,
}

pub fn serve(repo: Option<PathBuf>) -> Result<()> {
    let root = Place {
        repo,
        ..Place::default()
    }
    .root_in_git()?;
    ensure!(root.is_dir(), "{} is not a directory", root.display());
    let (jobs, queue) = mpsc::channel();
    let server = Server {
        tools: serde_json::from_str(include_str!("tools.json"))?,
        jobs,
    };
    let worker = std::thread::Builder::new()
        .stack_size(crate::review::STACK_SIZE)
        .spawn(move || worker::run(&root, &queue))?;
    let served = super::block_on(async {
        server
            .serve(rmcp::transport::stdio())
            .await
            .context("the client did not begin a session")?
            .waiting()
            .await?;
        Ok(())
    });
    // It ends once no more jobs can come, and its engines and their directories go with it.
    let _ = worker.join();
    served
}

impl Server {
    async fn answer(&self, name: &str, arguments: Value) -> Result<Value> {
        let call: Call = serde_json::from_value(json!({ name: arguments }))
            .context("the arguments are not valid")?;
        let (reply, answer) = oneshot::channel();
        self.jobs
            .send(Job { call, reply })
            .ok()
            .context("the reviewer has ended")?;
        answer
            .await
            .context("sqlvouch met a fault of its own; please report it")?
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("sqlvouch", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.clone()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if self.tools.iter().all(|tool| tool.name != request.name) {
            return Err(ErrorData::invalid_params(
                format!("there is no tool `{}`", request.name),
                None,
            ));
        }
        // The protocol wants a fault in the arguments as a result, which the agent reads and can act on.
        let result = match self
            .answer(&request.name, request.arguments.unwrap_or_default().into())
            .await
        {
            Ok(answer) => CallToolResult::structured(answer),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]),
        };
        Ok(result.into())
    }
}
