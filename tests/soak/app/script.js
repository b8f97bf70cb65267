let calls = 0;
exports.handler = (event) => [event, ++calls];
