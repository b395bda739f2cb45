# Sends requests with the same X-Conversation-Id to the same pod, whose prefix cache holds the earlier turns. It needs Istio.
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  name: chat-conversations
  namespace: models
spec:
  host: chat-predictor.models.svc.cluster.local
  trafficPolicy:
    loadBalancer:
      consistentHash:
        httpHeaderName: x-conversation-id
