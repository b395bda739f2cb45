# The service's HTTP mapping, which the server's predict routes follow. "**" lets a model's name contain slashes.
type: google.api.Service
config_version: 3
http:
  rules:
    - selector: penstock.v1.Inference.Predict
      post: /v1/models/{name=**}:predict
      body: "*"
      additional_bindings:
        - post: /models/{name=**}/predict
          body: "*"
