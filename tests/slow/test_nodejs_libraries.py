"""Libraries that are written for Lambda's Node.js runtime, and npm's choices for a zygote."""

import json

import pytest
from testkit.apps import write
from testkit.functions.host_harness import serve
from testkit.functions.snapshots import run
from wallet._build import npm, runtimes
from wallet._provider.builder import build

LIBRARIES = {
    "@aws-lambda-powertools/logger": "2",
    "@aws-lambda-powertools/tracer": "2",
    "@aws-sdk/client-sts": "3",
    "@aws/lambda-invoke-store": "*",
    "@middy/core": "6",
    "express": "5",
    "pg": "8",
    "serverless-http": "4",
    "winston": "3",
}
APP = """
    import { Logger } from '@aws-lambda-powertools/logger';
    import { Tracer } from '@aws-lambda-powertools/tracer';
    import { STSClient } from '@aws-sdk/client-sts';
    import { InvokeStore } from '@aws/lambda-invoke-store';
    import middy from '@middy/core';
    import express from 'express';
    import pg from 'pg';
    import serverless from 'serverless-http';
    import winston from 'winston';

    const [logger, tracer] = [new Logger(), new Tracer()];
    const [client, pool] = [new STSClient(), new pg.Pool()];
    const other = winston.createLogger({ transports: [new winston.transports.Console()] });
    const web = serverless(express().get('/a', ({ query }, response) => response.json(query)));

    export const handler = middy(async (event, context) => {
      logger.addContext(context);
      logger.info('by powertools');
      tracer.getSegment().addNewSubsegment('part').close();
      const request = { httpMethod: 'GET', path: '/a', queryStringParameters: { b: 'c' } };
      const { body } = await web({ ...request, headers: {}, requestContext: {} }, context);
      const store = await InvokeStore.getInstanceAsync();
      const region = await client.config.region();
      other.info('by winston');
      return [body, store.getRequestId() === context.awsRequestId, region];
    });
    export const streaming = middy({ streamifyResponse: true }).handler(async () => ({
      statusCode: 201,
      body: 'whole',
    }));
"""
SCRIPTED = {"bcrypt": "5.1.1", "esbuild": "0.25"}


def built(folder, files, settings=""):
    files = files | {"wallet.toml": f"version = 1\n[functions.f]\n{settings}"}
    return build(write(folder, files)).functions["f"]


def test_lambdas_usual_libraries_work_from_a_snapshot(tmp_path):
    files = {"index.js": APP, "package.json": package(LIBRARIES, type="module")}
    vouched = 'snapshot_safe = ["aws-xray-sdk-core"]'  # it draws an id as it loads
    function = built(tmp_path, files, vouched)
    assert run(function) == ([['{"b":"c"}', True, "us-east-1"]] * 3, [])
    record, last = map(json.loads, serve(function, 0)[1].splitlines())
    assert (record["message"], record["function_name"]) == ("by powertools", "f")
    assert record["function_request_id"][8:] in record["xray_trace_id"]
    assert last == {"level": "info", "message": "by winston"}
    streaming = built(tmp_path, files, 'handler = "index.streaming"')
    assert serve(streaming, {})[0] == [{"statusCode": 201, "body": "whole"}]


def package(dependencies, **more):
    return json.dumps({"dependencies": dependencies, **more})


def test_a_skipped_install_script_is_named_and_stops_no_package_that_works(tmp_path, capfd):
    files = {
        "index.js": "exports.handler = async (event) => eval(event)",
        "package.json": package(SCRIPTED, scripts={"postinstall": "prisma generate"}),
    }
    for _ in ("built", "from the cache"):
        function = built(tmp_path, files)
        said = " ".join(capfd.readouterr().err.split())
        assert "not that of bcrypt@5.1.1, esbuild@0.25." in said and "package.json" in said
        assert 'include = ["node_modules"]' in said
    compiling = "require('esbuild').transformSync('let a: number', { loader: 'ts' }).code"
    results, log = serve(function, compiling, "require('bcrypt')")
    assert results == ["let a;\n"]
    assert log.count("The install script of") == 1 and "of bcrypt@5.1.1 has not run" in log

    files["node_modules/bcrypt/index.js"] = "module.exports = 'built here'"
    function = built(tmp_path, files, 'include = ["node_modules"]')
    assert "install script" not in capfd.readouterr().err
    assert serve(function, "require('bcrypt')") == (["built here"], "")


def resolved(folder, key, files):
    dependencies = npm.read_dependencies(write(folder, files) / npm.FILE)
    return [each.release for each in npm.resolve(dependencies, runtimes.BY_KEY[key].resolve())]


@pytest.mark.parametrize(("key", "major"), [("node18", "6"), ("nodejs22", "7")])
def test_npm_chooses_for_the_zygotes_version(tmp_path, key, major):
    [release] = resolved(tmp_path, key, {"package.json": package({"undici": ">=6 <8"})})
    assert release.startswith(f"undici@{major}.")


@pytest.mark.parametrize("key", ["nodejs22", "nodejs24"])
def test_a_lock_file_from_another_platform_gives_the_zygotes_packages(tmp_path, key):
    files = {"package.json": package({"esbuild": "0.25.0"})}
    optional = dict.fromkeys(["@esbuild/darwin-arm64", "@esbuild/linux-x64"], "0.25.0")
    locked = {
        "": {"dependencies": {"esbuild": "0.25.0"}},
        "node_modules/esbuild": {
            "version": "0.25.0",
            "integrity": f"sha512-{'A' * 86}==",
            "optionalDependencies": optional,
        },
        "node_modules/@esbuild/darwin-arm64": {
            **{"version": "0.25.0", "integrity": f"sha512-{'A' * 86}==", "optional": True},
            **{"os": ["darwin"], "cpu": ["arm64"]},
        },
    }
    files["package-lock.json"] = json.dumps({"lockfileVersion": 3, "packages": locked})
    assert resolved(tmp_path, key, files) == ["@esbuild/linux-x64@0.25.0", "esbuild@0.25.0"]
