// A handler that does what its event's "do" says, on AWS's client for Go.
package main

import (
	"context"
	"encoding/json"
	"io"
	"math/rand"
	"net/http"
	"os"
	"strings"
	"testing/iotest"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-lambda-go/lambda"
	"github.com/aws/aws-lambda-go/lambdacontext"
)

type event struct {
	Do    string
	Value json.RawMessage
	URL   string
}

type OutOfStock struct{ what string }

func (e OutOfStock) Error() string { return e.what }

var (
	first = rand.Int63()
	calls = 0
)

func fetch(url string) (any, error) {
	request, _ := http.NewRequest("GET", url, nil)
	request.Header.Set("Authorization", "Bearer "+os.Getenv("API_KEY"))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

func handle(ctx context.Context, e event) (any, error) {
	calls++
	switch e.Do {
	case "draw":
		return []int64{first, rand.Int63()}, nil
	case "count":
		return calls, nil
	case "context":
		about, _ := lambdacontext.FromContext(ctx)
		deadline, _ := ctx.Deadline()
		left := time.Until(deadline).Seconds()
		return []any{about.AwsRequestID, about.InvokedFunctionArn, about.Identity.CognitoIdentityID, left}, nil
	case "fail":
		return nil, OutOfStock{strings.Repeat("private ", 20_000)}
	case "panic":
		panic("private")
	case "break off":
		broken := iotest.ErrReader(OutOfStock{strings.Repeat("private ", 2_000)})
		return io.MultiReader(strings.NewReader("[1, 2]"), broken), nil
	case "stream":
		return &events.LambdaFunctionURLStreamingResponse{Body: strings.NewReader("part")}, nil
	case "fetch":
		return fetch(e.URL)
	}
	return e.Value, nil
}

func main() {
	lambda.StartWithOptions(handle, lambda.WithEnableSIGTERM())
}
