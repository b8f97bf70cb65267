//! A handler that does what its event's "do" says, on AWS's client for Rust.

use std::sync::Mutex;
use std::time::SystemTime;

use lambda_runtime::{Diagnostic, Error, LambdaEvent, service_fn};
use serde_json::{Value, json};

#[tokio::main]
async fn main() -> Result<(), Error> {
    lambda_runtime::spawn_graceful_shutdown_handler(|| async {}).await;
    // Its seed comes from the clock.
    let generator = &Mutex::new(fastrand::Rng::new());
    let draw = move || generator.lock().unwrap().u64(..);
    let (first, calls) = (draw(), &Mutex::new(0));

    let handle = move |LambdaEvent::<Value> { payload, context }| async move {
        *calls.lock().unwrap() += 1;
        Ok(match payload["do"].as_str() {
            Some("draw") => json!([first, draw()]),
            Some("count") => json!(*calls.lock().unwrap()),
            Some("context") => {
                let left = context.deadline().duration_since(SystemTime::now()).unwrap();
                let caller = context.identity.map(|it| it.identity_id);
                json!([context.request_id, context.invoked_function_arn, caller, left.as_secs_f64()])
            }
            Some("fail") => {
                return Err(Diagnostic {
                    error_type: "OutOfStock".into(),
                    error_message: "private".into(),
                });
            }
            _ => payload["value"].clone(),
        })
    };
    lambda_runtime::run(service_fn(handle)).await
}
