//! AWS, on moto. What moto does not simulate is answered by a fake in front of it.

use gpuscale_tests::Rules;
use serde_json::{Value, json};

use crate::contract::keeps_the_contract;
use crate::fakes::{Fake, Reply};
use crate::servers::forward;
use crate::servers::moto::{Group, Moto, Variant, elements};
use crate::{ONCE, Subject, rule_file};

/// One moto serves them all, since it is slow to start.
#[test]
fn groups_and_variants() {
    let moto = Moto::start();
    keeps_the_contract(&Group(&moto));
    keeps_the_contract(&Variant(&moto));
    assert_eq!(Variant(&moto).described()["DesiredWeight"], 0.5);
    removes_the_idlest_unprotected_instance(&moto);
    reports_failed_launches_and_missing_permissions(&moto);
}

fn removes_the_idlest_unprotected_instance(moto: &Moto) {
    let instances = || elements(&moto.scaling("DescribeAutoScalingGroups"), "InstanceId");
    let before = instances();
    moto.scaling(&format!(
        "SetInstanceProtection&ProtectedFromScaleIn=true&InstanceIds.member.1={}",
        before[0]
    ));
    let exporter = crate::sources::exporter_of("id", before.iter().cloned().zip([0.0, 0.9, 0.3]));
    let keys = "target: {aws_asg: {region: us-east-1, name: group, remove: idlest}}, pin: 2, replica_label: id";
    let rules = Rules::new(&rule_file(&format!("exporters: ['{}']", exporter.url), keys));
    let ran = Group(moto).log_in(rules, true).run(ONCE).says(0, &["3 -> 2"]);
    assert!(!ran.stdout.contains("cannot"), "{ran:?}");
    assert_eq!((instances(), Group(moto).size()), (before[..2].to_vec(), 2));
}

fn reports_failed_launches_and_missing_permissions(moto: &Moto) {
    let front = Fake::start(moto.url.clone(), |moto, request| {
        let action = request.body.split(['=', '&']).nth(1).unwrap();
        let result = match action {
            "DescribeScalingActivities" => {
                "<Activities><member><ActivityId>1</ActivityId><StatusCode>Failed</StatusCode>\
                <StatusMessage>We currently do not have sufficient g5.xlarge capacity.</StatusMessage></member></Activities>"
            }
            "SimulatePrincipalPolicy" => {
                "<EvaluationResults><member><EvalDecision>implicitDeny</EvalDecision></member></EvaluationResults>"
            }
            "DescribeAutoScalingGroups" if !request.body.contains("NextToken") => {
                "<AutoScalingGroups/><NextToken>2</NextToken>"
            }
            "DescribeAutoScalingGroups" => {
                "<AutoScalingGroups><member><DesiredCapacity>2</DesiredCapacity><MinSize>0</MinSize>\
                <MaxSize>2</MaxSize><Instances/></member></AutoScalingGroups>"
            }
            _ => return forward(moto, request),
        };
        Reply(
            200,
            format!("<Response><{action}Result>{result}</{action}Result></Response>"),
            Vec::new(),
        )
    });
    let rules = Group(moto).rules("", "pin: 4").env("AWS_ENDPOINT_URL", &front.url);
    rules
        .run("check rules.yaml --live")
        .says(1, &["missing permission: autoscaling:SetDesiredCapacity"]);
    rules.run(ONCE).says(1, &["cannot deliver (stock_out)", "widen its MinSize and MaxSize"]);
}

#[test]
fn an_inference_component_goes_to_zero_and_waits_while_it_updates() {
    let fake = Fake::start((json!(2), "InService"), |(copies, state), request| {
        if request.header("x-amz-target") == "SageMaker.UpdateInferenceComponentRuntimeConfig" {
            let body: Value = serde_json::from_str(&request.body).unwrap();
            (*copies, *state) = (body["DesiredRuntimeConfig"]["CopyCount"].clone(), "Updating");
        }
        Reply::of(
            200,
            json!({"InferenceComponentStatus": state, "RuntimeConfig": {"DesiredCopyCount": copies, "CurrentCopyCount": 2}}),
        )
    });
    let pin = |size: u32| {
        let keys = format!(
            "target: {{sagemaker: {{url: '{}', region: us-east-1, component: c}}}}, pin: {size}",
            fake.url
        );
        Rules::new(&rule_file("", &keys))
            .env("AWS_ACCESS_KEY_ID", "id")
            .env("AWS_SECRET_ACCESS_KEY", "key")
            .run(ONCE)
    };
    pin(0).says(0, &["2 -> 0"]);
    pin(3).says(0, &["takes no change while it is Updating"]);
    assert_eq!(fake.state().0, 0);
}
